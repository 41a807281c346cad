"""The two classes that an adapter fills in."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from functools import cache
from typing import Any

import msgspec
import numpy as np
from onnx import ModelProto, helper

from graphcert.interface.errors import Unsupported, unknown_name
from graphcert.interface.optimizers import Optimizer
from graphcert.interface.plan import Executed, Plan
from graphcert.interface.request import Request

Array = np.ndarray[Any, np.dtype[Any]]
EVERY_PASS = "*"


class Capability(StrEnum):
    """Something a backend declares. Each one unlocks checks, and binds the backend to them."""

    # Results. A case that needs an undeclared one is unsupported.
    ANCHORS = "anchors"  # without it, the kit makes the anchors the graph's outputs
    TRAINING = "training"  # loss, optimizer, gradient anchors and `weights()`
    SET_OPTIMIZER = "set_optimizer"
    STATE = "state"
    BATCHES = "batches"  # batches_per_step and returns
    ACCUMULATION = "accumulation"

    # Switches and hints. The kit drops those that are not declared.
    RECOMPUTE_MANUAL = "recompute.manual"
    RECOMPUTE_NORM_ONLY = "recompute.norm_only"
    RECOMPUTE_STANDARD = "recompute.standard"
    RECOMPUTE_ALL = "recompute.all"
    RECOMPUTE_PIPELINE = "recompute.pipeline"
    RECOMPUTE_AUTO = "recompute.auto"
    MEMORY_BUDGET = "memory_budget"
    INPLACE = "inplace"
    INPLACE_PRIORITY = "inplace.priority"
    OUTLINE = "outline"
    OUTLINE_THRESHOLD = "outline.threshold"  # also trimming and tags
    PATTERNS = "patterns"
    MERGE_DUPLICATES = "merge_duplicates"
    FUSE = "fuse"
    MERGE_UPDATES = "merge_updates"
    SCHEDULE_PRIORITY = "schedule.priority"
    ORDERING = "schedule.ordering"
    DEVICES = "devices"
    PIPELINE = "pipeline"
    KEEP = "keep"
    STOP_AFTER = "stop_after"

    # What it can show.
    PLAN_ORDER = "plan.order"
    PLAN_ORIGINS = "plan.origins"
    PLAN_BUFFERS = "plan.buffers"
    PLAN_CALLS = "plan.calls"
    TRACE = "trace"
    HOST_MEMORY = "host_memory"  # its tensors live in this process, so its peak can be measured

    REFERENCE_POLICY = "reference_policy"  # the exact rules bind it too


class Description(msgspec.Struct, frozen=True):
    """What a backend says of itself. `Backend` explains each field."""

    name: str
    version: str = "unknown"
    capabilities: frozenset[Capability] = frozenset()
    opsets: tuple[int, int] | None = None
    dtypes: frozenset[str] | None = None
    precision: str | None = None
    inline_functions: bool = False
    passes: tuple[str, ...] = ()
    borrowed_runner: bool = False

    def __post_init__(self) -> None:
        """A misspelt type would make every case unsupported, with no word of why."""
        for name in sorted((self.dtypes or frozenset()) - dtype_names()):
            raise unknown_name("dtype", name, dtype_names())
        floats = [name for name in dtype_names() if "float" in name]
        if self.precision is not None and self.precision not in floats:
            raise unknown_name("precision", self.precision, floats)

    @property
    def label(self) -> str:
        return self.name if self.version == "unknown" else f"{self.name} {self.version}"


@cache
def dtype_names() -> frozenset[str]:
    """What numpy calls each of ONNX's element types."""
    codes = helper.get_all_tensor_dtypes()
    return frozenset(helper.tensor_dtype_to_np_dtype(code).name for code in codes)


class Program(ABC):
    """A compiled model. Only `run` is required."""

    @abstractmethod
    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        """Run one step and return each anchor: an array, a list (sequence) or None (optional)."""

    def plan(self) -> Plan:
        """What was compiled. The kit asks after the runs, so a profile may serve."""
        raise Unsupported("this backend shows no plan")

    def trace(self) -> Sequence[Executed]:
        """The steps that the latest `run` executed, in order."""
        raise Unsupported("this backend shows no trace")

    def weights(self) -> Mapping[str, Array]:
        """The trained initializers and running statistics as they are now."""
        raise Unsupported("this backend does not train")

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """Use other values from the next step on. The kind stays, and so does the state."""
        raise Unsupported("this backend cannot change its optimizer")

    def state(self) -> Mapping[str, Array]:
        """A copy of all that a step changes: weights, optimizer state and random state."""
        raise Unsupported("this backend cannot save its state")

    def load_state(self, state: Mapping[str, Array]) -> None:
        """Go back to what `state` returned."""
        raise Unsupported("this backend cannot load a state")


class Backend(ABC):
    """A compiler. Each `--backend-option KEY=VALUE` reaches `__init__` as a keyword string."""

    name: str = ""
    version: str = "unknown"
    capabilities: Collection[str] = ()
    opsets: tuple[int, int] | None = None
    """The first and last opset that it reads. None means any."""
    dtypes: Collection[str] | None = None
    """The numpy names of the element types that it takes. None means any."""
    precision: str | None = None
    """The narrowest float type that it computes in, if that is narrower than the model's."""
    inline_functions: bool = False
    """Ask the kit to inline model-local functions first."""
    passes: Sequence[str] = ()
    """Its own passes that `Request.disabled_passes` can turn off."""
    borrowed_runner: bool = False
    """It only rewrites models, and skips that if `disabled_passes` holds `EVERY_PASS`."""

    @abstractmethod
    def compile(self, model: ModelProto, request: Request) -> Program:
        """Raise `Unsupported` for what it does not offer, and `BadInput` to refuse a request."""

    def describe(self) -> Description:
        for name in set(self.capabilities) - set(Capability):
            raise unknown_name("capability", name, Capability)
        return Description(
            name=self.name or type(self).__name__,
            version=self.version,
            capabilities=frozenset(map(Capability, self.capabilities)),
            opsets=self.opsets,
            dtypes=None if self.dtypes is None else frozenset(self.dtypes),
            precision=self.precision,
            inline_functions=self.inline_functions,
            passes=tuple(self.passes),
            borrowed_runner=self.borrowed_runner,
        )
