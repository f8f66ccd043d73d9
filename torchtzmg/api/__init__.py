"""The functions that `import torchtzmg` offers. They join the layers below."""
