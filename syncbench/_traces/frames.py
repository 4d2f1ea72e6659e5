"""From the Python frames that a trace names to a site and its caller.

The files are on another machine, so all that is known of them is their paths. torch has already cut
the folders on `sys.path` from those.
"""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from syncbench._events import Location
from syncbench._secrets import redact_source
from syncbench._source.sites import Place, is_thin_wrapper

_LONGEST_NAME = 300
_DEEPEST_STACK = 40
_FRAME = re.compile(r"(.+)\((\d{1,9})\): (.+)", re.DOTALL)
_MISREAD_ESCAPES = str.maketrans({"\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t", "\\": "/"})
"""An unescaped `\\train.py` is valid JSON, for a tab and `rain.py`."""
_INSTALL_FOLDER = re.compile(r"^.*/(?:site-packages|dist-packages|lib/python\d\.\d+t?|Python\d+/[Ll]ib)/")
_TORCH_CHECKOUT = re.compile(
    r"^.*/(?=torch/(?:autograd/|cuda/|nn/|optim/|profiler/|_tensor\.py|functional\.py))"
)
_HOME = r"(?:[/\\](?:home\d*|[Uu]sers?)[/\\][^/\\]+|(?<![\w.-])/root(?![\w.-]))"
_UP_TO_HOME = re.compile(rf"^.*{_HOME}/")
_HOME_IN_TEXT = re.compile(rf"(?:\b[A-Za-z]:)?{_HOME}")
_ROOT = re.compile(r"^(?:[A-Za-z]:(?=/))?/*")
_INDUCTOR_CACHE = re.compile(r"^.*torchinductor_[^/]*/")
"""Its name ends in the user's."""
_LIBRARIES = re.compile(
    r"(?:torch\w*|IPython|accelerate|apex|bitsandbytes|click|datasets|deepspeed|diffusers|fbgemm_gpu"
    r"|flash_attn|flashinfer|hydra|ipykernel|lightning\w*|numpy|peft|pytorch_lightning|_pytest|pluggy|ray"
    r"|sglang|timm|tqdm|transformer_engine|transformers|triton|trl|vllm|xformers)/"
)
"""A path cut at `sys.path` does not show whether its package is installed or the user's own."""


@dataclass(frozen=True, slots=True)
class Frame:
    location: Location
    is_skipped: bool
    is_users: bool

    @property
    def stops_profiler(self) -> bool:
        return (self.location.file, self.location.function) in (
            ("torch/autograd/profiler.py", "__exit__"),
            ("torch/profiler/profiler.py", "stop_trace"),
        )


def parse_frame(name: str) -> Frame | None:
    """From `file(line): function`. Builtins and modules have other names, and give None."""
    match = _FRAME.fullmatch(name[-10 * _LONGEST_NAME :].strip(" "))
    if not match or match[1].startswith("<built-in"):
        return None
    path = re.sub("/+", "/", match[1].translate(_MISREAD_ESCAPES))
    file, is_installed = _INSTALL_FOLDER.subn("", path, count=1)
    file = _TORCH_CHECKOUT.sub("", file, count=1)
    is_relative = file == _ROOT.sub("", file)
    file = _ROOT.sub("", _UP_TO_HOME.sub("", _INDUCTOR_CACHE.sub("torchinductor/", file, count=1), count=1))
    is_standard = is_relative and file.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names
    is_ours = file.startswith("syncbench/") and not file.startswith("syncbench/cases/")
    return Frame(
        Location(publishable(file), int(match[2]), publishable(match[3])),
        is_skipped=is_thin_wrapper(file) or is_ours or file.startswith("<frozen "),
        is_users=not (is_installed or is_standard or _LIBRARIES.match(file) or file == "<string>"),
    )


def split_call_stack(text: str) -> list[str]:
    """The frames of an operator's "Call stack", as traces from 2021 have it, from the outermost in."""
    return re.split(r";|(?<=[\w>])\n", text)[::-1]


def place_of(frames: Iterable[Frame]) -> Place:
    """`frames` go from the outermost in."""
    inner_first = [frame for frame in frames if not frame.is_skipped][::-1]
    return Place(
        site=inner_first[0].location if inner_first else None,
        caller=next((frame.location for frame in inner_first if frame.is_users), None),
        stack=tuple(frame.location for frame in inner_first[:_DEEPEST_STACK]),
    )


def publishable(name: str) -> str:
    """A name from a trace, short, and without secrets or anyone's home folder."""
    text = redact_source(_HOME_IN_TEXT.sub("~", name[: 2 * _LONGEST_NAME]))
    return text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..."
