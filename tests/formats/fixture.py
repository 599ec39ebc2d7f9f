"""A fixture is a whole log as JSON lines: the time, each topic, and each committed record with its bytes as Latin-1."""

import dataclasses
import json
from pathlib import Path

from sagabus.log.base import TopicInfo
from sagabus.log.memory.cluster import Partition
from sagabus.testing import Sandbox

FOLDER = Path(__file__).parent
PARTITIONS = 2


def save(box, path):
    cluster, lines = box.cluster, [{"seconds": box.now}]
    for name, topic in sorted(cluster.topics.items()):
        partitions = [cluster.partitions[name, number] for number in range(topic.partitions)]
        lines.append({"create": name, "as": dataclasses.asdict(topic), "ends": [each.end for each in partitions]})
        for number, partition in enumerate(partitions):
            if name.endswith(".state"):
                partition.compact()
            lines += [
                {"topic": name, "partition": number, "offset": each.offset, "time": each.timestamp}
                | _convert(each.key, each.value, each.headers, bytes.decode)
                for each in partition.committed(0, partition.stable_end())
            ]
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))


def read(path):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    return [
        line | _convert(line["key"], line["value"], line["headers"], str.encode) if "topic" in line else line
        for line in lines
    ]


def load(lines):
    """A sandbox with that log, in which nothing runs yet."""
    box = Sandbox(partitions=PARTITIONS)
    box.advance(lines[0]["seconds"])
    cluster, ends = box.cluster, {}
    for line in lines[1:]:
        cluster.unique()  # new ids must not repeat those in the log
        if name := line.get("create"):
            cluster.topics[name] = TopicInfo(**line["as"])
            for number, end in enumerate(line["ends"]):
                cluster.partitions[name, number], ends[name, number] = Partition(), end
        else:
            partition = cluster.partitions[line["topic"], line["partition"]]
            partition.end = line["offset"]
            partition.append((line["key"], line["value"], line["headers"]), next(cluster.serials), line["time"], None)
    for name, end in ends.items():
        cluster.partitions[name].end = end
    return box


def _convert(key, value, headers, function):
    def convert(data):
        return None if data is None else function(data, "latin-1")

    return {"key": convert(key), "value": convert(value), "headers": [(name, convert(each)) for name, each in headers]}
