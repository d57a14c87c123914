"""Control the tank from the exported file alone, with neither lightning_rl nor torch.

python -m examples.tank.serve tank.onnx
"""

import json
import sys

import numpy as np
import onnxruntime

from examples.tank.plant import score


class Controller:
    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        self.entries = json.loads(self.session.get_modelmeta().custom_metadata_map["observations"])

    def __call__(self, readings):
        inputs = {"numbers": np.zeros((1, 2), np.float32), "categories": np.zeros(1, np.int64)}
        for entry in self.entries:
            value = readings[entry["name"]]
            value = entry["labels"].index(value) if "labels" in entry else value
            inputs[entry["input"]].flat[entry["index"]] = value
        action, unfamiliar = self.session.run(["action", "unfamiliar"], inputs)
        if unfamiliar.any():  # The policy knows nothing of such readings, so shut the steam off.
            return {"valve": 0.0}
        return {"valve": action.item()}


if __name__ == "__main__":
    controller = Controller(sys.argv[1])
    print(score(lambda seed: controller, range(1000, 1020)))
