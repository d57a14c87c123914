from lightning_rl.cli.main import main
from tests.support import runs


def test_a_score_from_longer_episodes_does_not_stay_the_best_for_ever():
    line = ["fit", *runs.SHORT, "--run_dir", "run", "--ckpt_path", "last", "--data.total_steps"]
    assert main([*line, "128"]) == main([*line, "256", "--evaluation.max_episode_steps", "3"]) == 0
    old, new = (
        runs.checkpoint("run", x)["lightning_rl"] for x in ("best.changed.ckpt", "best.ckpt")
    )
    assert old["eval_return"] > new["eval_return"] == 3
    assert new["clock"]["steps"] == 256
