"""Packages libgraphfeed.so without an ABI tag: ctypes loads it, so one wheel fits every Python."""

import os

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


class UntaggedBuildExt(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"


class AbiIndependentWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(cmdclass={"build_ext": UntaggedBuildExt, "bdist_wheel": AbiIndependentWheel})
