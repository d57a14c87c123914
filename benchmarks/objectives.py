"""What three objectives cost beside one, in `w_learning` on Mountain Car, without W.

    python benchmarks/objectives.py

One objective has no W to learn, so W is off on both sides. It needs a quiet machine.
"""

import statistics
import tempfile
from pathlib import Path

from lightning_rl.cli.main import main as lightning_rl
from lightning_rl.experiments.runs import Run


def speed(*flags: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        line = ["fit", "--config=w_learning", "--data.env.id=mo-mountaincar-v0", *flags]
        line += ["--data.total_steps=5000", "--evaluation.every_steps=0", f"--run_dir={folder}"]
        lightning_rl([*line, "--model.train_w=false", "--trainer.enable_progress_bar=false"])
        return statistics.median(Run(Path(folder)).curve("speed/steps_per_second").y[3:])


if __name__ == "__main__":
    ratios = [speed("--data.env.kwargs.remove_move_penalty=true") / speed() for _ in range(3)]
    print(f"Three objectives take {', '.join(f'{x:.2f}' for x in ratios)} times as long as one.")
