"""Calls every registered function with random arguments, both valid and invalid.

Usage, with bindings/python/tests on PYTHONPATH: `python -m fuzzing.fuzz_calls CALL_COUNT [SEED]`

Arguments are generated from each signature, so a new function needs no change here. Each call must
return or raise a typed error. fuzz_reference.py checks the results of valid calls.
"""

import faulthandler
import os
import random
import re
import sys
import tempfile
from collections import Counter, defaultdict, deque

import graphfeed as gf
import numpy as np
from graphfeed import _native
from support.placement import IS_EMULATED

CALL_TIMEOUT_SECONDS = 60
#: Each call uses one of these sizes. A call that takes a native object uses that object's size.
#: In the first, the lengths of all arrays match, whatever their parameters are called.
SIZES = [
    {"nodes": 6, "edges": 6, "seeds": 6},
    {"nodes": 8, "edges": 12, "seeds": 4},
    {"nodes": 130, "edges": 1100, "seeds": 17},
    {"nodes": 4100, "edges": 20_000, "seeds": 33},
]
SIZE_WEIGHTS = [50, 35, 14, 1] if IS_EMULATED else [50, 28, 15, 7]
EXTREME_INTEGERS = [-(2**63), -(2**31), -2, 2**32, 2**40, 10**18, 2**63 - 1]
DTYPES = [
    "i1",
    "u1",
    "i2",
    "i4",
    "u4",
    "i8",
    "u8",
    "f2",
    "f4",
    "f8",
    "c8",
    "?",
    ">i4",
    "M8[s]",
    "V3",
]
NODE_TYPES, RELATIONS = ["a", "b"], [["a", "r", "b"], ["b", "s", "a"], ["a", "t", "a"]]
#: The candidate values of string parameters, by parameter name.
STRING_VALUES = {
    "device": ["cpu", "cuda", "cuda:0", "cuda:99"],
    "dtype": ["float32", "int64"],
    "key": list(gf.config.list()),
    "name": ["fuzz.A", "fuzz.B"],
    "relation": ["r", "s", "t"],
    "reverse": ["s"],
    "value": ["avx2", "baseline"],
}
#: By parameter name, the key in a size that gives the array's length. The default is "seeds".
LENGTH_KEYS = {
    **dict.fromkeys(["x", "table", "grad", "array", "features", "node_times", "nodes"], "nodes"),
    **dict.fromkeys(["indices", "edge_ids", "weights", "times", "src", "dst"], "edges"),
    **dict.fromkeys(["edges", "pairs", "edge_features", "labels"], "edges"),
}
#: These have one float for each row.
SCORE_PARAMETERS = {"source_scores", "destination_scores"}
FLOAT_PARAMETERS = {
    *("gradients", "sum", "exp_avg", "exp_avg_sq"),
    *("source_rows", "destination_rows", "edge_scores"),
    "x",
    "table",
    "grad",
    "array",
    "features",
    "rows",
    "out",
    "edge_features",
    "labels",
}
OBJECT_TYPE_BY_KEY = {"edges": "SampledEdges", "pending": "PendingBatch"}
PER_RELATION_PARAMETERS = {
    "fanout",
    "fanouts",
    "exclude_edges",
    "exclude_pairs",
    "pairs",
    "edge_features",
    "reverse",
}


def split_top_level(text, separator):
    """Split `text` at each `separator` that is outside all brackets."""
    parts, depth, start = [], 0, 0
    for position, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if depth == 0 and text.startswith(separator, position):
            parts.append(text[start:position])
            start = position + len(separator)
    return [*parts, text[start:]] if text else []


def parse_fields(text):
    """Parse "(name: type, ...)" or "{name: type, ...}" into [name, type] lists."""
    return [field.split(": ", 1) for field in split_top_level(text[1:-1], ", ")]


def copy_to_own_rank(sent, send_counts, received, receive_counts):
    """The all-to-all of a single rank."""
    if len(send_counts) > 1:
        raise gf.ExecutionError("the other ranks are unreachable")
    received[:] = sent


class Fuzzer(random.Random):
    """Generates arguments from the type names in a function's signature.

    `call_function` sets the state of one call: `invalid_probability`, `gpu_probability` and
    `sharded_probability` (per argument), `size`, `hop_count`, `gradient_width` and `is_typed`.
    """

    def __init__(self, seed):
        super().__init__(seed)
        self.rng, self.has_gpu = np.random.default_rng(seed), gf.cuda_available()
        #: By type, the most recent objects that calls returned, as (object, is_typed, size).
        self.objects = defaultdict(lambda: deque(maxlen=12))

    def mutate_array(self, array):
        """Randomly change the dtype, an element, the shape, the strides and the device."""
        if self.random() < self.invalid_probability:
            array = (
                array.astype(self.choice(DTYPES[:-2]))
                if self.random() < 0.8
                else np.zeros(array.shape, self.choice(DTYPES))
            )
        if self.random() < self.invalid_probability and array.size and array.dtype.kind in "if":
            # The largest int32 is omitted: as a node ID it is a valid request for many gigabytes.
            max_value = 2**63 - 1 if array.itemsize == 8 else 100
            node_count = min(self.size["nodes"], 127) if array.itemsize == 1 else self.size["nodes"]
            invalid_values = (
                [np.nan, np.inf, -1] if array.dtype.kind == "f" else [-1, node_count, max_value]
            )
            array.flat[self.randrange(array.size)] = self.choice(invalid_values)
        if self.random() < self.invalid_probability:
            array = np.resize(array, [self.choice([0, 1, 2, 5]) for _ in range(self.randrange(4))])
        if self.random() < 0.1 and array.ndim:
            array = self.choice(
                [
                    array.repeat(2, 0)[::2],
                    array[::-1].copy()[::-1],
                    np.broadcast_to(array, array.shape),
                ]
            )
        if (
            self.has_gpu
            and array.dtype.kind in "iufb"
            and array.dtype.isnative
            and self.random() < self.gpu_probability
        ):
            return gf.Tensor(array).to("cuda") if self.random() < 0.8 else gf.pin(array)
        return array

    def generate_tensor(self, name):
        node_count, edge_count = self.size["nodes"], self.size["edges"]
        length = self.size[LENGTH_KEYS.get(name, "seeds")]
        if name in SCORE_PARAMETERS:
            return self.mutate_array(self.rng.random(length, np.float32))
        if name == "data":
            return self.mutate_array(self.rng.integers(0, 256, (length, 16), np.uint8))
        if name in FLOAT_PARAMETERS and (name != "rows" or self.random() < 0.7):
            width = self.gradient_width if name == "grad" else 3
            return self.mutate_array(
                self.rng.random((length, width)).astype(self.choice(["f4"] * 18 + ["f2", "f8"]))
            )
        if name == "bytes":
            return self.mutate_array(self.rng.integers(0, 130, node_count).astype("u1"))
        if name == "offsets":
            ids = np.sort(self.rng.integers(0, node_count, length))
        elif name == "indptr":
            ids = np.sort([0, *self.rng.integers(0, edge_count, node_count - 1), edge_count])
        else:
            ids = self.rng.integers(0, node_count, length)
        return self.mutate_array(ids.astype(self.choice(["i4", "i8"])))

    def generate_integer(self, name):
        if name == "end_offsets" and self.random() < 0.9:
            return self.size["nodes"]
        if name in ("num_nodes", "cache_bytes") and self.random() < 0.9:
            return self.size["nodes"] if name == "num_nodes" else self.choice([0, 30, 1000])
        return self.choice([-1, 0, 1, 2, 3, 70] if "fanout" in name else [0, 0, 1, 1, 1, 2, 5])

    def generate_any_value(self, depth=2):
        stored_objects = [handle for pool in self.objects.values() for handle, *_ in pool]
        generators = [
            lambda: self.choice([None, True, 0.5, float("nan"), "", "cuda", "é:", b"x", len]),
            lambda: self.choice(EXTREME_INTEGERS),
            lambda: self.generate_tensor(self.choice(["x", "indptr", "seeds"])),
            lambda: self.choice(stored_objects or [None]),
            lambda: [self.generate_any_value(depth - 1) for _ in range(self.randrange(3))],
            lambda: {
                self.choice(["a", "r", "seed", ""]): self.generate_any_value(depth - 1)
                for _ in range(self.randrange(3))
            },
        ]
        return self.choice(generators[: 6 if depth else 4])()

    def generate_map(self, name, generate_value):
        keys = (
            ["r"]
            if name == "reverse"
            else ["r", "s", "t"]
            if name in PER_RELATION_PARAMETERS
            else NODE_TYPES
        )
        count = (
            len(keys) if "fanout" in name or name == "num_nodes" else self.choice([1, 1, len(keys)])
        )
        return {key: generate_value() for key in keys[:count]}

    def generate_argument(self, name, type_name):
        """Return a value for the parameter `name`, whose type in the signature is `type_name`."""
        if type_name == "any" or self.random() < self.invalid_probability / 2:
            return self.generate_any_value() if name != "function" or self.random() < 0.3 else len
        alternatives = split_top_level(type_name, " | ")
        if "map" in alternatives:
            value_type = " | ".join(alternatives[:-1])
            if self.is_typed == (self.random() < self.invalid_probability) or (
                "fanout" in name and self.random() < 0.5
            ):
                return self.generate_argument(name, value_type)
            self.hop_count = self.randrange(3)
            return self.generate_map(name, lambda: self.generate_argument(name, value_type))
        type_name = self.choice(alternatives)
        if type_name.startswith("{"):
            field_probability = 1 if name == "relations" else self.choice([0.1, 0.3, 0.6])
            return {
                key: self.generate_argument(key, field_type)
                for key, field_type in parse_fields(type_name)
                # Only `fetch_indices` gives the argument of `FinishSample`.
                if self.random() < field_probability or key == "fetch_indices"
            }
        if name == "relations" and type_name.startswith("list[{"):
            relations = [self.generate_argument(name, type_name[5:-1]) for _ in RELATIONS]
            return [
                relation | {"names": names} if isinstance(relation, dict) else relation
                for relation, names in zip(relations, RELATIONS, strict=True)
            ]
        if type_name.startswith("list["):
            return [self.generate_argument(name, type_name[5:-1]) for _ in range(self.hop_count)]
        if type_name.startswith("map["):
            return self.generate_map(
                name if "features" not in name else "",
                lambda: self.generate_argument(name, type_name[4:-1]),
            )
        if type_name.startswith("["):
            return [
                self.generate_tensor(name if item == "tensor" else item)
                for item in split_top_level(type_name[1:-1], ", ")
            ]
        if type_name == "Graph" and self.random() < self.sharded_probability:
            type_name = "ShardedGraph"
        if type_name[0].isupper():
            handle, self.is_typed, self.size = self.choice(
                self.objects[type_name] or [(None, False, self.size)]
            )
            return handle
        scalar_generators = {
            "tensor": lambda: self.generate_tensor(name),
            "int": lambda: (
                self.choice(EXTREME_INTEGERS)
                if self.random() < self.invalid_probability
                else self.generate_integer(name)
            ),
            "float": lambda: self.choice(
                [float("nan"), -1.0, 1e308]
                if self.random() < self.invalid_probability
                else [0.0, 0.1, 0.5]
            ),
            "bool": lambda: self.random() < 0.5,
            "string": lambda: self.choice(STRING_VALUES.get(name, ["text"])),
            "none": lambda: None,
            "function": lambda: copy_to_own_rank,
        }
        return scalar_generators.get(type_name, lambda: type_name.strip('"'))()

    def store_objects(self, type_name, result):
        """Record the native objects in `result`, as arguments for later calls."""
        if isinstance(result, dict):
            for key, item in result.items():
                self.store_objects(OBJECT_TYPE_BY_KEY.get(key, ""), item)
        elif isinstance(result, list):
            # With the option `lazy_relations`, that is the object in a list of hops.
            for item in result:
                self.store_objects("LazyRelations", item)
        elif type_name and type(result).__name__ == "PyCapsule":
            self.objects[type_name].append((result, self.is_typed, self.size))

    def call_function(self, name, signature):
        """Call a function with random arguments, and return whether it succeeded."""
        self.invalid_probability = self.choice([0, 0, 0.03, 0.15])
        self.gpu_probability = self.choice([0, 0.5, 1])
        self.sharded_probability = 0.8 if name.startswith("sharding.") else 0.1
        self.is_typed, self.hop_count = "Relations" in name, self.randrange(4)
        # That result has a row's own features beside the aggregate.
        self.gradient_width = 6 if "WithRoot" in name else 3
        (self.size,) = self.choices(SIZES, SIZE_WEIGHTS)
        parameters, result = re.fullmatch(r"(\(.*\)) -> (.*)", signature).groups()
        args = [
            self.generate_argument(key.rstrip("?"), type_name)
            for key, type_name in parse_fields(parameters)
        ]
        if name.endswith("_Borrow") and self.random() < 0.5:
            # `allocation` must contain `tensor`, which two random arrays rarely satisfy.
            args[1] = args[0]
        if name.startswith("sharding.") and result == "Graph":
            # Most entries refuse a sharded graph, so it must not displace the other graphs.
            result = "ShardedGraph"
        if self.random() < self.invalid_probability:
            args = self.choice([args[:-1], [*args, None]])
        try:
            self.store_objects(result, _native.call_function(_native.lookup_function(name), *args))
        except gf.InternalError:
            print(name, args, file=sys.stderr)
            raise
        except gf.Error:
            return False
        return True


def main(call_count, seed=0):
    fuzzer, config, success_counts = Fuzzer(seed), gf.config.list(), Counter()
    functions = [
        (name, description["signature"]) for name, description in gf.describe_functions().items()
    ]
    # Functions with longer signatures have more argument combinations, so they get more calls.
    weights = [len(signature) ** 0.7 for _, signature in functions]

    def list_unsuccessful_functions():
        return [
            (name, signature)
            for name, signature in functions
            if not success_counts[name]
            if fuzzer.has_gpu or not name.endswith(("Pin", "GPU", "CPU"))
        ]

    def generate_calls():
        yield from fuzzer.choices(functions, weights, k=call_count)
        # Timeouts make the sequence vary between runs, so a rare success may need more calls.
        for _ in range(call_count):
            if not (remaining := list_unsuccessful_functions()):
                break
            yield from (fuzzer.choice(remaining), *fuzzer.choices(functions, weights))

    for name, signature in generate_calls():
        faulthandler.dump_traceback_later(CALL_TIMEOUT_SECONDS, exit=True)
        success_counts[name] += fuzzer.call_function(name, signature)
        if "_config" in name:
            for key, value in config.items():
                gf.config.set(key, value)
    faulthandler.cancel_dump_traceback_later()
    print(
        f"{call_count} calls, {success_counts.total()} succeeded; never succeeded:",
        *(name for name, _ in list_unsuccessful_functions()),
    )


if __name__ == "__main__":
    np.seterr(all="ignore")
    # A generated `path` is relative, so the datasets that the calls save land here.
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        main(*map(int, sys.argv[1:]))
