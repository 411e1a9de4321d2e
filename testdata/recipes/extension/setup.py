"""Builds as PyTorch extensions do: it imports torch, and reads its GPUs from a variable of its own."""

import os

import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildHip(build_ext):
    def build_extensions(self) -> None:
        self.compiler.src_extensions.append(".hip")
        super().build_extensions()


assert torch.version.hip, "this needs PyTorch for ROCm"
compiler = os.environ["DEMO_COMPILER"]
os.environ.update(CC=compiler, CXX=compiler, LDSHARED=f"{compiler} -shared", LDCXXSHARED=f"{compiler} -shared")
gpus = [f"--offload-arch={gpu}" for gpu in os.environ["DEMO_GPU_ARCHS"].split(";")]
kernels = Extension(
    "demo_ext._kernels",
    ["kernels.hip"],
    extra_compile_args=["-nogpuinc", "-nogpulib", "-w", *gpus],
)
setup(
    name="demo-ext",
    version="1.0",
    packages=["demo_ext"],
    ext_modules=[kernels],
    cmdclass={"build_ext": BuildHip},
    install_requires=["torch"],
)
