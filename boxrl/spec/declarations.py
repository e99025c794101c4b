"""The networks and tensors that a VNN-LIB 2.0 query declares."""

import re

from boxrl.spec.element_types import NUMPY_TYPES
from boxrl.spec.formula import DeclaredNetwork, DeclaredTensor
from boxrl.spec.script import Form, Script, shown, unquote

MAX_ELEMENTS = 2**25  # in all of a query's tensors

_OTHER_TYPES = r"real|bfloat16|float8e4m3fn(uz)?|float8e5m2(fnuz)?|float4e2m1|u?int4"
_ROLES = (b"declare-input", b"declare-hidden", b"declare-output")
_TWINS = (b"equal-to", b"isomorphic-to")
_NAME = rb"[A-Za-z]\w*"
_TENSOR = rb'(%s) (\w+) ?\[ ?((?:\d{1,18} ?, ?)*\d{1,18})? ?\] ?("\w*")? ?(initialized)?' % _NAME


def read_networks(script: Script, forms: list[Form]) -> tuple[DeclaredNetwork, ...]:
    reader = _Reader(script)
    for form in forms:
        reader.read_network(form)
    return tuple(reader.networks.values())


class _Reader:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._tensor_names: set[str] = set()
        self._element_count = 0
        self.networks: dict[str, DeclaredNetwork] = {}

    def read_network(self, form: Form) -> None:
        error = self._script.error
        if len(form) < 2 or isinstance(form[1], Form) or not re.fullmatch(_NAME, form[1]):
            raise error(form.piece, "declare-network needs a name: a letter, then letters, digits or _")
        name = form[1].decode()
        if name in self.networks:
            raise error(form.piece, f"the network '{name}' is declared twice")
        tensors: dict[bytes, list[DeclaredTensor]] = {role: [] for role in _ROLES}
        twins: list[Form] = []
        for clause in form[2:]:
            if not isinstance(clause, Form) or clause.head not in (*_ROLES, *_TWINS):
                raise error(
                    getattr(clause, "piece", form.piece), f"{shown(clause)} cannot stand in declare-network"
                )
            if clause.head in _TWINS:
                twins.append(clause)
            else:
                tensors[clause.head].append(self._tensor(clause))
        inputs, hidden, outputs = map(tuple, tensors.values())
        if not inputs or not outputs:
            raise error(form.piece, f"the network '{name}' must declare an input and an output")
        if len(twins) > 1:
            raise error(twins[1].piece, "a network may have only one equal-to or isomorphic-to")
        network = DeclaredNetwork(name, inputs, hidden, outputs)
        self.networks[name] = self._with_twin(network, twins[0]) if twins else network

    def _tensor(self, form: Form) -> DeclaredTensor:
        error, is_hidden = self._script.error, form.head == b"declare-hidden"
        match = re.fullmatch(
            _TENSOR, b" ".join(word if isinstance(word, bytes) else b"(" for word in form[1:])
        )
        if not match or (is_hidden and not match[4]):
            usage = f"({form.head.decode()} NAME TYPE [SIZE,...]" + ' "ONNX NAME"' * is_hidden + ")"
            raise error(form.piece, f"a declaration must read {usage}")
        name, element_type = match[1].decode(), match[2].decode()
        if element_type.lower() not in NUMPY_TYPES and not re.fullmatch(_OTHER_TYPES, element_type.lower()):
            raise error(
                form.piece, f"{shown(match[2])} is not an element type, such as real, float32 or int64"
            )
        if name in self._tensor_names:
            raise error(form.piece, f"'{name}' is declared twice")
        self._tensor_names.add(name)
        shape = tuple(map(int, match[3].split(b","))) if match[3] else ()
        tensor = DeclaredTensor(name, element_type, shape, unquote(match[4] or b'""'))
        self._element_count += tensor.size
        if not tensor.size:
            raise error(form.piece, f"'{name}' has an axis of size 0")
        if self._element_count > MAX_ELEMENTS:
            raise error(form.piece, f"the tensors hold more than the limit of {MAX_ELEMENTS:,} elements")
        return tensor

    def _with_twin(self, network: DeclaredNetwork, clause: Form) -> DeclaredNetwork:
        error, relation = self._script.error, clause.head.decode()
        name = clause[1].decode(errors="replace") if len(clause) == 2 and isinstance(clause[1], bytes) else ""
        twin = self.networks.get(name)
        if twin is None:
            raise error(clause.piece, f"{relation} must name a network that is declared earlier")
        if twin.equal_to or twin.isomorphic_to:
            raise error(clause.piece, f"{relation} names '{name}', which is itself a copy of another network")
        is_equal = clause.head == b"equal-to"
        ours, theirs = _signature(network, is_equal), _signature(twin, is_equal)
        if ours != theirs:
            raise error(
                clause.piece, f"'{network.name}' is {relation} '{name}', but has {ours} against {theirs}"
            )
        return network._replace(equal_to=name) if is_equal else network._replace(isomorphic_to=name)


def _signature(network: DeclaredNetwork, with_types: bool) -> str:
    return " -> ".join(
        ", ".join(
            f"{tensor.element_type.lower()} " * with_types + str(list(tensor.shape)) for tensor in tensors
        )
        for tensors in (network.inputs, network.outputs)
    )
