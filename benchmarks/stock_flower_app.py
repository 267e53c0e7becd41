"""The app that exchange.py compares with: Flower's FedAvg as its quickstart runs it, with no training."""

import json
import time
from pathlib import Path

import safetensors.torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    step = int(context.node_config["number"]) * 1e-3
    state = message.content.array_records["arrays"].to_torch_state_dict()
    changed = {name: value + step if value.is_floating_point() else value for name, value in state.items()}
    content = RecordDict({"arrays": ArrayRecord(changed), "metrics": MetricRecord({"num-examples": 1})})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    folder, centers = Path(str(context.run_config["folder"])), int(context.run_config["centers"])
    ends: list[float] = []
    replies: list[int] = []

    def count(records: list[RecordDict], _: str) -> MetricRecord:
        replies.append(len(records))
        return MetricRecord()

    strategy = FedAvg(
        fraction_evaluate=0, min_train_nodes=centers, min_available_nodes=centers, train_metrics_aggr_fn=count
    )
    strategy.start(
        grid,
        ArrayRecord(safetensors.torch.load_file(folder / "weights.safetensors")),
        num_rounds=int(context.run_config["rounds"]),
        evaluate_fn=lambda *_: ends.append(time.perf_counter()),
    )
    (folder / "outcome.json").write_text(json.dumps({"ends": ends, "replies": replies}))
