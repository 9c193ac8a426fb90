"""Writes made-up kernels in the profiler's formats."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

EPOCH = 1_700_000_000_000_000
SHAPES = (
    "Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats"
)
TORCH_NPU = "Name,Type,Accelerator Core,Start Time(us),Duration(us)"
MSPROF = "Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)"


class Row(NamedTuple):
    name: str
    us: float = 2.0
    core: str = "AI_VECTOR_CORE"
    given: str = "4,8 FLOAT"
    made: str = "4,8 FLOAT"
    stream: int = 2
    step: int | None = None
    device: int = 0


def kernel(api, op, *args, **kwargs):
    return Row(f"aclnn{api}_{op}AiCore_{op}", *args, **kwargs)


def table(rows, headers=TORCH_NPU, level=1):
    """The header and the rows, as lists of cells."""
    header = f"Step Id,Device_id,Task ID,Stream ID,{headers},Wait Time(us)"
    yield (f"{header},{SHAPES}" if level else header).split(",")
    for task, row in enumerate(rows):
        described = [row.name.rpartition("_")[2], row.core] if level else ["N/A", "N/A"]
        start = f"{EPOCH + 100 * task}.125\t"
        cells = [row.step, row.device, task % 65536, row.stream, row.name, *described, start]
        cells += [row.us, 0]
        for shape, dtype in map(str.split, (row.given, row.made) * level):
            cells += [f'"{shape}"', dtype, "ND"]
        yield ["" if cell is None else str(cell) for cell in cells]


def save(cells, path="kernel_details.csv", encoding="utf-8", **dialect):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding=encoding, newline="") as stream:
        csv.writer(stream, **dialect).writerows(cells)
    return path


def write_table(rows, path="kernel_details.csv", **options):
    return save(table(rows, **options), path)


def events(calls):
    """For pairs of an API and its rows: the call, and each kernel with its launch."""
    task = 0
    for api, rows in calls:
        yield event(f"AscendCL@{api}", 1, 7, 100 * task - 60, 100 * len(rows) - 20)
        for row in rows:
            args = {"Task Type": row.core, "connection_id": task}
            yield event(row.name, 2, row.stream, 100 * task, row.us, **args)
            yield event("Node@launch", 1, 7, 100 * task - 50, 5, connection_id=task)
            task += 1


def event(name, pid, tid, start, us, **args):
    placed = {"pid": pid, "tid": tid, "ts": f"{EPOCH + start}.125", "dur": us}
    return {"name": name, "ph": "X", **placed, "args": args}


def write_json(data, path="trace_view.json"):
    Path(path).write_text(json.dumps(data), "utf-8")
    return path
