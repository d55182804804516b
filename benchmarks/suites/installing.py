"""Installs Paddle's model suites in a folder of their own, and makes their model files importable."""

import importlib.abc
import importlib.machinery
import logging
import os
import subprocess
import sys
import types
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "xdsl-paddle" / "suites"
VERSIONS = {
    "paddleclas": "2.6.0",
    "paddleseg": "2.8.0",
    "paddledet": "2.6.0",
    "paddlenlp": "2.8.1",
    "paddleformers": "0.2.4",
    "six": "1.17.0",
    "paddlex": "3.7.2",
    "ppgan": "2.1.0",
    "paddlesci": "1.4.0",
}
# Their `__init__` files import every data set, tool and model, so these packages are entered without running them.
PACKAGES = """paddleclas paddleclas.ppcls paddleclas.ppcls.arch paddleclas.ppcls.arch.backbone paddleclas.ppcls.utils
paddleseg ppdet ppgan ppgan.models ppgan.models.generators ppgan.models.discriminators paddlenlp paddlenlp.transformers
paddlenlp.data paddleformers paddleformers.transformers paddleformers.data paddleformers.transformers.llama
paddleformers.transformers.qwen2_moe
ppsci ppsci.arch ppsci.utils paddlex paddlex.inference paddlex.inference.models paddlex.inference.models.common
paddlex.inference.models.text_detection paddlex.inference.models.text_recognition paddlex.inference.utils
paddlex.inference.models.image_classification paddlex.inference.models.image_classification.modeling"""
PACKAGES += "".join(f" paddlenlp.transformers.{name}" for name in ("bert", "ernie", "gpt", "llama", "t5"))
# Libraries for data, logs and downloads, which the models import and do not use.
ABSENT = """cv2 sklearn skimage pandas visualdl pycocotools shapely lap motmetrics numba terminaltables typeguard
requests colorlog colorama sentencepiece aistudio_sdk datasets jieba easydict prettytable sympy meshio pyevtk imageio
h5py pydantic ruamel chardet ujson omegaconf hydra pkg_resources multiprocess dill rich typer huggingface_hub
modelscope faiss wget imgaug tokenizers regex cpuinfo transformers jinja2 matplotlib mpl_toolkits"""


class _Stub(types.ModuleType):
    __path__ = ()
    __version__ = "99.0"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name.endswith(("Error", "Mixin")):  # they are caught, or inherited from
            return type(name, (Exception,) if name.endswith("Error") else (), {})
        return MagicMock(name=name)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in ABSENT.split():
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        if name in PACKAGES.split():
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(FOLDER.joinpath(*name.split(".")))]
            return spec
        return None

    def create_module(self, spec):
        return _Stub(spec.name)

    def exec_module(self, module):
        pass


def install(names=VERSIONS):
    missing = [name for name in {*names, "six"} if not (FOLDER / f"{name}-{VERSIONS[name]}.dist-info").exists()]
    if missing:
        command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", str(FOLDER)]
        subprocess.run([*command, *(f"{name}=={VERSIONS[name]}" for name in missing)], check=True)


def make_importable():
    sys.path.append(str(FOLDER))
    sys.meta_path.insert(0, _Finder())
    logging.disable(logging.WARNING)


def prepare(suite):
    """Do what a suite's models need of the `__init__` files that were skipped."""
    if suite == "paddleclas":
        import_module("paddleclas.ppcls.utils.logger")._logger = logging.getLogger(suite)
    if suite in ("paddlenlp", "paddleformers"):
        import_module(suite).__version__ = VERSIONS[suite]
        models = import_module(f"{suite}.transformers")
        models.PretrainedConfig = import_module(f"{suite}.transformers.configuration_utils").PretrainedConfig
        for name in ("PretrainedModel", "register_base_model"):
            setattr(models, name, getattr(import_module(f"{suite}.transformers.model_utils"), name))
