"""Names of files and of the graph's inputs and outputs: those that onnxruntime-genai uses."""

GRAPH_FILE, DATA_FILE, GENAI_FILE = "model.onnx", "model.onnx.data", "genai_config.json"

INPUT_IDS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"
PAST = ("past_key_values.%d.key", "past_key_values.%d.value")
PRESENT = ("present.%d.key", "present.%d.value")

# A module's initializers are named by adding these.
WEIGHT, SCALES, ZERO_POINTS, BIAS = ".weight", ".scales", ".zero_points", ".bias"
AS_ROWS = ".rows"
"""Follows the name of a quantized head, where the embedding reads the same bytes."""
MATMUL, GATHER = "MatMulNBits", "GatherBlockQuantized"
