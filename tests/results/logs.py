"""Run directories with made-up logs, and what a report on them says."""

import csv
import json
import re
import xml.etree.ElementTree

from acmelite import environments
from acmelite.results.report import document
from acmelite.runner.monitoring import csv_logs

PROGRESS = (
    "actor_steps,seconds,steps_per_second,samples_per_insert,policy_lag,environment_share,"
    "policy_share,learner_share,replay_share,checkpoints_share,waiting_share,metrics\n"
    "1000,10,100,,,0.5,0.1,0.3,0.1,0,0,\n"
    "4000,40,100,1.0,4.5,0.1,0.1,0.7,0.1,0,0,loss=1\n"
)


def _described(game, sticky):
    if "-" in game:  # Gymnasium need not have it.
        return {"name": game}
    return environments.make(game, environments.AtariProtocol(sticky_actions=sticky)).describe()


def make_run(folder, returns, game="Pong", seed=0, sticky=0.25, **hyperparameters):
    """An episode ends every 1,000 steps and 10.5 seconds."""
    folder.mkdir(parents=True)
    config = {
        "format_version": 1,
        "agent": "impala",
        "seed": seed,
        "hyperparameters": {"learning_rate": 0.001} | hyperparameters,
        "environment": _described(game, sticky),
    }
    (folder / "config.json").write_text(json.dumps(config))
    rows = [f"{1000 * i},{10.5 * i},{float(x)},250\n" for i, x in enumerate(returns, 1)]
    (folder / "episodes.csv").write_text("actor_steps,seconds,return,length\n" + "".join(rows))
    (folder / "progress.csv").write_text(PROGRESS)
    return folder


def amend(folder, environment=None, **entries):
    """Adds to a run's config.json."""
    config = json.loads((folder / "config.json").read_text())
    config["environment"] |= environment or {}
    (folder / "config.json").write_text(json.dumps(config | entries))
    return folder


def add_info(folder, info):
    """Writes episodes.csv again as a run with --info_keys does. `info` has each key's values."""
    path = folder / csv_logs.EPISODES
    _, *rows = csv.reader(path.read_text().splitlines())
    log = csv_logs.Log(path, csv_logs.EPISODE_COLUMNS, rows=0, info_keys=list(info))
    by_episode = zip(*info.values(), strict=True)
    log.append(rows, [dict(zip(info, values, strict=True)) for values in by_episode])
    log.close()
    return folder


class Report:
    def __init__(self, folder, *roots, **settings):
        self.path, self.export = folder / "report.html", folder / "export"
        chosen = document.ReportSettings(str(self.path), str(self.export), **settings)
        self.runs, notes = document.write(list(map(str, roots)), chosen)
        self.notes, self.html = " ".join(notes), self.path.read_text()

    def table(self, name):
        with (self.export / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def columns(self, name, *titles):
        return [[row[title] for title in titles] for row in self.table(name)]

    def texts(self, chart):
        """Of an exported chart, which must be well-formed XML."""
        tree = xml.etree.ElementTree.parse(self.export / f"{chart}.svg")
        return [node.text for node in tree.iter() if node.text]

    def sections(self):
        return re.findall("<h2>(.*?)</h2>", self.html)
