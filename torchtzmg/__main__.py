from torchtzmg.cli.main import main

main()
