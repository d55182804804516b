"""The checkout is the package `xdsl_paddle`, so each folder with an `__init__.py` is one of its subpackages."""

from setuptools import find_packages, setup

if __name__ == "__main__":
    setup(packages=["xdsl_paddle", *(f"xdsl_paddle.{name}" for name in find_packages())])
