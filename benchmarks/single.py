"""One job on the comparison's broker: its warm-up, the starts over HTTP, or one of the sweep's shapes."""

import argparse

import uvloop

from benchmarks import common, interfaces, sagabus_order, sweep
from benchmarks.common import Json
from benchmarks.rig import add_borrow_option, borrowed


def run(args: argparse.Namespace) -> Json:
    with borrowed(args.borrow) as stage:
        if args.job == "warm-up":
            sagabus_order.warm_up(stage, args.scale)
            return {}
        if args.job == "http":
            return interfaces.over_http(stage, stage.start_all(sagabus_order.MODULES)[0], args.scale)
        return uvloop.run(sweep.measure(stage, sweep.SHAPES[args.job], args.scale))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["warm-up", "http", *sweep.SHAPES])
    parser.add_argument("--scale", type=common.above_zero, default=1, help="multiplies the number of runs")
    add_borrow_option(parser, required=True)
    common.main(run, parser)
