import numpy as np
import pytest
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete

from acmelite.environments import spaces


@pytest.mark.onnx
@pytest.mark.parametrize(
    ("space", "chosen"),
    [
        (Box(np.array([-1, 0.1]), np.array([np.inf, 0.3]), dtype=np.float64), [[-5, 9], [7, 0.2]]),
        (Box(-1, 1, (2,), np.float16), [[-5, 0.1234], [2, 0]]),
        (Box(2**40, 2**40 + 3, (2,), np.int64), [[0, 3], [1, 2]]),
        (MultiDiscrete([3, 2], np.int8, start=[-100, 100]), [[0, 1], [2, 0]]),
        (MultiBinary(2), [[0, 1], [1, 1]]),
    ],
)
def test_an_action_is_shifted_and_clipped_as_a_loaded_policys_is(space, chosen):
    import onnxruntime

    from acmelite.export import boundary
    from acmelite.export.translation.graph import Graph

    spec = spaces.spec_of(space, "action")
    chosen = np.array(chosen, spec.dtype)
    graph = Graph()
    boundary.add_action(graph, "action", spec, graph.converted(graph.add_input("x", spec), spec))
    session = onnxruntime.InferenceSession(graph.model("test").SerializeToString())
    (actions,) = session.run(None, {"x": chosen})
    expected = np.stack([spaces.to_action(space, each) for each in chosen])
    np.testing.assert_array_equal(actions, expected, strict=True)
    assert all(map(space.contains, actions))
