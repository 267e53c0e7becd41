"""The smoke test's check of a finished demo in the current folder. Its argument is the killed centre."""

import csv
import json
import sys
from pathlib import Path
from statistics import mean

CENTERS = "ABCDE"
LEAST_PFLS_AUC = 0.70


def rows(path: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def check_events(killed: str) -> set[str]:
    """Returns the methods that were trained."""
    lines = Path("server/events.jsonl").read_text(encoding="utf-8").splitlines()
    events = [json.loads(line) for line in lines]
    rounds = [event for event in events if event["event"] == "round"]
    joins = [event["center"] for event in events if event["event"] == "joined"]
    assert events[-1]["event"] == "finished", events[-1]
    assert joins.count(killed) >= 2, f"Centre {killed} did not rejoin: {joins}"
    assert rounds and all(set(event["metrics"]) == set(CENTERS) for event in rounds), "A round lacks a centre"
    return {event["method"] for event in rounds}


def check_method(method: str) -> None:
    wanted = {"method": method, "model": "network", "split": "test"}
    results = {row["center"]: row for row in rows("server/results.csv") if wanted.items() <= row.items()}
    for center in CENTERS:
        scores = [row for row in rows(f"centers/{center}/scores.csv") if wanted.items() <= row.items()]
        assert len(scores) == int(results[center]["patients"]), f"Centre {center}'s scores of {method}"
        assert any(Path(f"centers/{center}/models/{method}").glob("*.safetensors"))
    auc = mean(float(results[center]["auc"]) for center in CENTERS)
    print(f"{method}: mean test AUC {auc:.3f} on synthetic patients")
    assert method != "pfls" or auc >= LEAST_PFLS_AUC


if __name__ == "__main__":
    for trained in sorted(check_events(sys.argv[1])):
        check_method(trained)
    assert "</html>" in Path("server/report.html").read_text(encoding="utf-8")
