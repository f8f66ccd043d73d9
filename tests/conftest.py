import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # two test workers share two cores

import pytest
from hypothesis import HealthCheck, Phase, settings

import torchtzmg as tz

settings.register_profile(
    "seeded",
    derandomize=True,
    phases=[Phase.generate],
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def soccer_players():
    return tz.blend("soccer", "equilibrium", "uniform", (0.3, 0.5))


@pytest.fixture(scope="session")
def soccer_logs(soccer_players):
    return tz.collect("soccer", 400, soccer_players, seed=11)


@pytest.fixture(scope="session")
def soccer_run(soccer_logs, tmp_path_factory):
    return tz.train(
        soccer_logs, out=tmp_path_factory.mktemp("run") / "soccer", game="soccer", holdout=0.2, progress=False
    )
