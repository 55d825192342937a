"""The part of MNN's flatbuffers schema that language models use (MNN 3.6.1, schema/default).

Graphs are handled as the dictionaries of MNN's JSON form, with enumerations by name.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Field:
    """`kind` is a scalar type, "string", a table, an enumeration, "[kind]" or "union"."""

    slot: int
    kind: str
    default: Any = 0


# Each with its scalar type.
ENUMS: dict[str, tuple[str, dict[str, int]]] = {
    "OpType": (
        "int32",
        {
            "BinaryOp": 7,
            "Cast": 9,
            "Concat": 10,
            "Const": 11,
            "Convolution": 12,
            "GatherV2": 31,
            "Input": 34,
            "MoE": 40,
            "Padding": 45,
            "Range": 65,
            "Reduction": 68,
            "ReLU": 69,
            "Reshape": 73,
            "Scale": 77,
            "Shape": 80,
            "Softmax": 85,
            "StridedSlice": 91,
            "TopKV2": 99,
            "UnaryOp": 101,
            "ConvertTensor": 129,
            "Attention": 299,
            "RoPE": 306,
            "LayerNorm": 603,
        },
    ),
    "OpParameter": (
        "uint8",
        {
            "NONE": 0,
            "Axis": 4,
            "BinaryOp": 6,
            "Blob": 7,
            "CastParam": 8,
            "Convolution2D": 9,
            "Input": 21,
            "ReductionParam": 50,
            "Relu": 51,
            "Reshape": 55,
            "Scale": 58,
            "StridedSliceParam": 65,
            "TensorConvertInfo": 66,
            "TopKV2": 68,
            "UnaryOp": 70,
            "Extra": 78,
            "LayerNorm": 88,
            "AttentionParam": 98,
            "RoPEParam": 102,
        },
    ),
    "Format": ("int8", {"NCHW": 0, "NHWC": 1, "NC4HW4": 2}),
    "DataType": ("int32", {"DT_INVALID": 0, "DT_FLOAT": 1, "DT_INT32": 3}),
    "NetSource": ("int8", {"CAFFE": 0, "ONNX": 3}),
    "ScaleStorage": ("int8", {"FP32": 0, "FP16": 1}),
    "Binary": ("int32", {"ADD": 0, "MUL": 2, "REALDIV": 7, "FLOORDIV": 13, "MUL_SILU": 29}),
    "Unary": (
        "int32",
        {
            "FLOOR": 2,
            "CEIL": 3,
            "EXP": 7,
            "LOG": 8,
            "SIN": 9,
            "COS": 10,
            "SIGMOID": 29,
            "TANH": 30,
            "GELU": 32,
            "GELU_STANDARD": 33,
            "SILU": 34,
        },
    ),
    "Reducer": ("int8", {"SUM": 0, "MAXIMUM": 4}),
}

TABLES: dict[str, dict[str, Field]] = {
    "Net": {
        "bizCode": Field(0, "string"),
        "extraInfo": Field(2, "ExtraInfo"),
        "oplists": Field(3, "[Op]"),
        "outputName": Field(4, "[string]"),
        "sourceType": Field(6, "NetSource"),
        "tensorName": Field(7, "[string]"),
        "subgraphs": Field(10, "[SubGraphProto]"),
    },
    "SubGraphProto": {
        "name": Field(0, "string"),
        "inputs": Field(1, "[int32]"),
        "outputs": Field(2, "[int32]"),
        "tensors": Field(3, "[string]"),
        "nodes": Field(4, "[Op]"),
    },
    "ExtraInfo": {"version": Field(2, "string")},
    "Op": {
        "inputIndexes": Field(0, "[int32]"),
        "main_type": Field(1, "OpParameter"),
        "main": Field(2, "union"),
        "name": Field(3, "string"),
        "outputIndexes": Field(4, "[int32]"),
        "type": Field(5, "OpType"),
        "defaultDimentionFormat": Field(6, "Format", 1),
    },
    "AttentionParam": {
        "kv_cache": Field(0, "bool", True),
        "layer_index": Field(2, "int32", -1),
        "output_c4": Field(5, "bool"),
    },
    "Attribute": {"i": Field(1, "int32"), "key": Field(3, "string")},
    "Axis": {"axis": Field(0, "int32")},
    "BinaryOp": {"opType": Field(0, "Binary"), "T": Field(1, "DataType", 1)},
    "Blob": {
        "dims": Field(0, "[int32]"),
        "dataFormat": Field(1, "Format"),
        "dataType": Field(2, "DataType", 1),
        "int32s": Field(5, "[int32]"),
        "float32s": Field(7, "[float32]"),
    },
    "CastParam": {"srcT": Field(0, "DataType"), "dstT": Field(1, "DataType")},
    "Convolution2D": {
        "common": Field(0, "Convolution2DCommon"),
        "weight": Field(1, "[float32]"),
        "bias": Field(2, "[float32]"),
        "quanParameter": Field(3, "IDSTQuan"),
        "external": Field(6, "[int64]"),
    },
    "Convolution2DCommon": {"outputCount": Field(10, "int32"), "inputCount": Field(11, "int32")},
    "Extra": {"attr": Field(3, "[Attribute]")},
    "IDSTQuan": {
        "type": Field(2, "int32"),
        "quantScale": Field(4, "float32"),
        "aMaxOrBits": Field(7, "int32"),
        "aMin": Field(8, "int32"),
        "readType": Field(9, "int32"),
        "has_scaleInt": Field(10, "bool"),
        "shapeInt32": Field(11, "bool"),
        "scaleStorage": Field(15, "ScaleStorage"),
    },
    "Input": {
        "dims": Field(0, "[int32]"),
        "dtype": Field(1, "DataType", 1),
        "dformat": Field(2, "Format", 2),
    },
    "LayerNorm": {
        "axis": Field(0, "[int32]"),
        "epsilon": Field(1, "float32"),
        "gamma": Field(2, "[float32]"),
        "beta": Field(3, "[float32]"),
        "external": Field(5, "[int64]"),
        "useRMSNorm": Field(6, "bool"),
    },
    "ReductionParam": {
        "operation": Field(0, "Reducer"),
        "dim": Field(1, "[int32]"),
        "keepDims": Field(3, "bool"),
    },
    "Relu": {"slope": Field(0, "float32")},
    "Reshape": {"dims": Field(0, "[int32]"), "dimType": Field(1, "Format")},
    "RoPEParam": {
        "rope_cut_head_dim": Field(0, "int32"),
        "num_head": Field(1, "int32"),
        "kv_num_head": Field(2, "int32"),
        "head_dim": Field(3, "int32"),
        "q_norm": Field(4, "LayerNorm"),
        "k_norm": Field(5, "LayerNorm"),
    },
    "Scale": {
        "channels": Field(0, "int32"),
        "scaleData": Field(1, "[float32]"),
        "biasData": Field(2, "[float32]"),
    },
    "StridedSliceParam": {"fromType": Field(7, "int32")},
    "TensorConvertInfo": {"source": Field(0, "Format"), "dest": Field(1, "Format")},
    "TopKV2": {"sorted": Field(1, "bool")},
    "UnaryOp": {"opType": Field(0, "Unary"), "T": Field(1, "DataType")},
}
