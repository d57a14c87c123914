"""Configs as people write them: the same resolved config, or a message that names the cause."""

import codecs
from pathlib import Path

import numpy as np
import pytest
import yaml

import lightning_rl as rl
from lightning_rl.cli.configs import shipped_configs
from lightning_rl.cli.main import main
from lightning_rl.envs.building.optional_packages import load_extra
from tests.support import runs
from tests.support.features import logged

TEXT = shipped_configs()["dqn_cartpole"].read_text()


@pytest.fixture
def resolve(capsys):
    def run(*arguments):
        assert main(["fit", *arguments, "--print_config"]) == 0, capsys.readouterr().err
        return yaml.safe_load(capsys.readouterr().out)

    return run


@pytest.fixture
def refusal(capsys):
    def run(*arguments):
        assert main(["fit", *arguments, "--run_dir", "run"]) == 2
        message = capsys.readouterr().err
        assert len(message.splitlines()) <= 6
        assert not Path("run").exists()
        return message

    return run


def written(content, name="config.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return "--config", name


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_configs())
def test_a_shipped_config_trains_and_resolves_to_itself(name, resolve):
    config = resolve("--config", name)
    assert resolve(*written(yaml.dump(config))) == config
    env_id, short = config["data"]["env"]["id"], runs.BRIEF
    if config["data"]["total_updates"]:
        np.savez("steps.npz", **logged(env_id := "Pendulum-v1", 256))
        short = ("--data.dataset=steps.npz", f"--data.env.id={env_id}", "--data.total_updates=8")
    if config["model"]["init_args"].get("memory"):
        short += ("--model.sequence_length=4",)
    try:
        load_extra(env_id)
    except rl.UsageError as missing:
        pytest.skip(str(missing))
    if "capacity" in config["data"]["buffer"]["init_args"]:
        short += ("--data.updates_per_round", "1", "--data.buffer.capacity", "1000")
    if env_id.startswith("diambra/"):
        short += ("--data.env.kwargs.mock", "true")
    config = resolve("--config", name, *short)
    assert main(["fit", "--config", name, *short, "--run_dir", "run"]) == 0
    assert runs.clock("run")["updates"] > 0
    assert yaml.safe_load(Path("run/config.yaml").read_text()) == config


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.replace("100000", "1e5").replace("50000", "50_000"),
        TEXT.replace("100000", "1.0e+5").replace("50000", "050000").replace("1.0e-3", "1E-3"),
        TEXT.replace("steps: 50000}", 'steps: "${data.total_steps}"}'),
        TEXT.replace("steps: 50000}", "steps: &all 50000}").replace(
            "total_steps: 50000", "total_steps: *all"
        ),
        TEXT.replace("lightning_rl.DQN\n  init_args:", "DQN").replace("\n    ", "\n  ", 7),
        TEXT.replace("0.99", "'0.99'").replace(
            "total_steps: 50000", "total_steps: ${oc.env:UNSET,'5e4'}"
        ),
        f"---\n{TEXT}...\n",
    ],
    ids=lambda _: "",
)
def test_variants_of_a_config_resolve_alike(content, resolve):
    assert resolve(*written(content, "my runs/réglage.yaml")) == resolve("--config", "dqn_cartpole")


@pytest.mark.parametrize("spelling", ["1e6", "1_000_000", "1000000.0", "1.0e+6"])
def test_a_million_is_a_million_by_flag_and_in_a_file(spelling, resolve):
    by_flag = resolve("--config", "dqn", "--data.buffer.capacity", spelling)
    by_file = resolve("--config", "dqn", *written(f"data: {{buffer: {{capacity: {spelling}}}}}"))
    assert by_flag == by_file
    assert repr(by_flag["data"]["buffer"]["init_args"]["capacity"]) == "1000000"


def test_layers_merge_and_references_follow_the_last_override(resolve):
    first = written(
        "model: {lr: {steps: '${data.total_steps}'}}\ndata: {env: {kwargs: {a: 1.0}}}", "a.yaml"
    )
    second = written("data: {env: {kwargs: {b: '${model.gamma}', c: 1e3, d: '1e3'}}}", "b.yaml")
    flags = ("--data.total_steps=777", "--model.gamma", "0.5", "--model.hidden_sizes.1", "7")
    config = resolve(*flags, "--config", "dqn_cartpole", *first, *second)
    model = config["model"]["init_args"]
    assert (model["lr"]["start"], model["lr"]["steps"], model["hidden_sizes"]) == (
        1e-3,
        777,
        [128, 7],
    )
    assert repr(config["data"]["env"]["kwargs"]) == "{'a': 1.0, 'b': 0.5, 'c': 1000, 'd': '1e3'}"


def test_another_class_keeps_only_the_arguments_that_it_takes(resolve, refusal):
    other = (
        "--config",
        "dqn_cartpole",
        "--model.class_path",
        "examples.custom_algorithm.ExpectedSARSA",
    )
    arguments = resolve(*other)["model"]["init_args"]
    assert (arguments["n_step"], "hidden_sizes" in arguments) == (3, False)
    assert "'model.double' is not a setting" in refusal(*other, "--model.double", "true")


def test_a_hash_in_a_flag_is_text(resolve):
    config = resolve("--config", "dqn", "--data.env.kwargs.map", "level #2.txt")
    assert config["data"]["env"]["kwargs"] == {"map": "level #2.txt"}


def test_flags_alone_are_enough(resolve):
    config = resolve("--model", "DQN", "--data.env", "Acrobot-v1", "--data.buffer.alpha", "0")
    buffer = config["data"]["buffer"]["init_args"]
    assert (config["data"]["env"]["id"], buffer["alpha"], buffer["capacity"]) == (
        "Acrobot-v1",
        0,
        100_000,
    )


def test_text_that_looks_like_a_reference_stays_text_in_a_saved_config(resolve, capsys):
    assert (
        main(
            [
                "fit",
                "--config",
                "dqn",
                "--data.env.kwargs.note",
                r"\${oc.env:HOME}",
                "--print_config",
            ]
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert r"\${oc.env:HOME}" in printed
    assert resolve(*written(printed)) == yaml.safe_load(printed)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--config dqn_cartpol", ["Did you mean 'dqn_cartpole'"]),
        ("--model.gama 0.9", ["'model.gama'", "Did you mean 'gamma'"]),
        ("--data.buffer.capasity 5", ["'data.buffer.capasity'", "Did you mean 'capacity'"]),
        ("--data.env.num_env 2", ["Did you mean 'num_envs'"]),
        ("--evaluaton.episodes 2", ["Did you mean 'evaluation'"]),
        ("--trainer.device 2", ["Did you mean 'devices'"]),
        ("--model.class_path lightning_rl.DQM", ["Did you mean 'DQN'"]),
        ("--model.loss hubr", ["model.loss='hubr'", "Did you mean 'huber'"]),
        ("--model.gamma 1.5", ["model.gamma=1.5", "at most 1"]),
        ("--model.gamma .nan", ["model.gamma=nan"]),
        ("--model.gamma 0,9", ["model.gamma='0,9'", "a number"]),
        ("--model.hidden_sizes 64", ["model.hidden_sizes=64", "a list"]),
        ("--model.hidden_sizes [64,0]", ["model.hidden_sizes=0"]),
        ("--model.double maybe", ["model.double='maybe'", "true or false"]),
        ("--model.lr.end 0", ["model.lr=", "start"]),
        ("--model.epsilon.start 2", ["model.epsilon.start=2"]),
        ("--model.optimizer_kwargs.eps -1", ["model.optimizer_kwargs"]),
        ("--model.optimizer_kwargs.amsgrad foo", ["model.optimizer_kwargs"]),
        ("--model.hidden_sizes [1e6,1e6]", ["do not fit in memory"]),
        ("--data.env.reward_weights [1,2]", ["data.env.reward_weights", "1 objective"]),
        ("--model.compile", ["--model.compile needs a value"]),
        ("--data.total_steps 1.5", ["data.total_steps=1.5", "whole number"]),
        ("--data.buffer.capacity 1.5", ["data.buffer.capacity=1.5", "whole number"]),
        ("--data.buffer.capacity 500", ["data.warmup_steps=1000", "data.buffer.capacity=500"]),
        ("--data.buffer.capacity 1e13", ["needs 720,000.0 GB", "GB of memory"]),
        ("--data.buffer.gamma 0.5", ["data.buffer.gamma=0.5", "model.gamma=0.99"]),
        ("--data.batch_size 1e6", ["data.batch_size=1000000", "capacity"]),
        ("--data.env.workers 2 --data.env.num_envs 1", ["data.env.workers=2", "num_envs=1"]),
        ("--data.env.id CartPol-v1", ["Did you mean 'CartPole-v1'"]),
        ("--data.env.id Pendulum-v1", ["Discrete actions"]),
        ("--data.total_steps ${data.steps}", ["data.total_steps", "data.steps"]),
        ("--data.total_steps ${data.total_steps}", ["data.total_steps refers to itself"]),
        ("--data 5", ["data"]),
        ("--seed_everything -1", ["seed_everything=-1"]),
        ("--trainer.max_epochs 5", ["trainer.max_epochs=5", "data.total_steps"]),
        ("--trainer.gradient_clip_val 1", ["model.max_grad_norm"]),
        ("--trainer.precision bf16-true", ["trainer.precision='bf16-true'", "bf16-mixed"]),
        ("--trainer.precision 12", ["trainer.precision"]),
        ("--trainer.accelerator abacus", ["abacus"]),
        ("--ckpt_path nowhere.ckpt", ["no checkpoint file at nowhere.ckpt"]),
        ("stray", ["'stray' is not a flag"]),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(flags, words, refusal):
    message = refusal("--config", "dqn", *flags.split())
    assert all(word in message for word in words), message


def doubling(template):
    return "\n".join(template.format(now=i + 1, before=i) for i in range(30))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("- 1", "holds a list"),
        ("data:\n\ttotal_steps: 5", "It holds a tab"),
        ("data:\xa05\nmodel: {}", "no-break space"),
        ("data: {}\nmodel: {}\ndata: {}", "line 3: the key 'data' is given twice"),
        ("# réglage\ndata: {}".encode("latin-1"), "line 1: the encoding"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("#" * 1_000_001, "larger than 1,000,000 bytes"),
        ("a: " + "[" * 5000 + "]" * 5000, "deeper than the limit of 32"),
        (
            "a0: &a0 x\n" + doubling("a{now}: &a{now} [*a{before}, *a{before}]"),
            "limit of 10,000 values",
        ),
        ("a0: &a0 x\n" + doubling("a{now}: &a{now} [[*a{before}]]"), "deeper than the limit of 32"),
        ("a: &a [*a]", "refers to the value that holds it"),
        ("a0: x\n" + doubling("a{now}: ${{a{before}}}${{.a{before}}}"), "references expanded"),
    ],
    ids=lambda x: x[:24] if isinstance(x, str) else "latin-1",
)
def test_a_file_that_cannot_be_read_says_why(content, words, refusal):
    assert words in refusal("--config", "dqn", *written(content))
