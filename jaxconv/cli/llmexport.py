"""`jaxconv llmexport`: the flags of MNN's llmexport.py, translated to those of `convert`."""

import glob
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxconv
from jaxconv.cli import display
from jaxconv.cli.chat import print_reply
from jaxconv.cli.convert import print_conversion
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.files import read_settings
from jaxconv.recipe import DEFAULT_BITS, DEFAULT_BLOCK

_RULE_KEYS = {"bits": "bits", "block_size": "block", "symmetric": "sym"}


def _flag(name: str, help: str) -> Any:
    return typer.Option(f"--{name}", help=help, show_default=False)


@explaining_os_errors()
def llmexport(
    path: Annotated[str, _flag("path", "The source: a folder or hub id.")],
    dst_path: Annotated[Path, _flag("dst_path", "The output. Default ./model.")] = Path("model"),
    export: Annotated[str | None, _flag("export", "The format to write: mnn or onnx.")] = None,
    tokenizer_path: Annotated[str | None, _flag("tokenizer_path", "As --tokenizer.")] = None,
    quant_bit: Annotated[int | None, _flag("quant_bit", "As --bits.")] = None,
    quant_block: Annotated[int | None, _flag("quant_block", "As --block.")] = None,
    lm_quant_bit: Annotated[int | None, _flag("lm_quant_bit", "As --head-bits.")] = None,
    lm_quant_block: Annotated[int | None, _flag("lm_quant_block", "As --head-block.")] = None,
    sym: Annotated[bool, _flag("sym", "As --sym.")] = False,
    scale_bit: Annotated[int | None, _flag("scale_bit", "As --scale-bits.")] = None,
    embed_bit: Annotated[int, _flag("embed_bit", "For an embedding that has its own file.")] = 16,
    seperate_embed: Annotated[bool, _flag("seperate_embed", "As --separate-embed.")] = False,
    visual_quant_bit: Annotated[int | None, _flag("visual_quant_bit", "As --visual-bits.")] = None,
    visual_quant_block: Annotated[
        int | None, _flag("visual_quant_block", "As --visual-block.")
    ] = None,
    visual_sym: Annotated[bool, _flag("visual_sym", "As --visual-sym.")] = False,
    text_only: Annotated[bool, _flag("text_only", "As --text-only.")] = False,
    quant_config: Annotated[Path | None, _flag("quant_config", "JSON, by operator name.")] = None,
    hqq: Annotated[bool, _flag("hqq", "As --method hqq.")] = False,
    awq: Annotated[bool, _flag("awq", "As --method awq.")] = False,
    calib_data: Annotated[str | None, _flag("calib_data", "As --calib.")] = None,
    gptq_path: Annotated[str | None, _flag("gptq_path", "Take the weights from here.")] = None,
    lora_path: Annotated[str | None, _flag("lora_path", "As --lora.")] = None,
    lora_split: Annotated[bool, _flag("lora_split", "As --lora-split.")] = False,
    test: Annotated[str | None, _flag("test", "Answer this, in the runtime.")] = None,
    runtime: Annotated[str | None, _flag("runtime", "The oldest MNN: 3.6 or 3.4.")] = None,
    force: Annotated[bool, _flag("force", "Replace an earlier output.")] = False,
) -> None:
    """Convert with the flags of MNN's llmexport.py."""
    if export is None and test is None:
        raise JaxconvError(
            "there is nothing to do: give --export mnn or onnx, or --test with a question"
        )
    if export not in (None, "mnn", "onnx"):
        raise JaxconvError(f"--export must be mnn or onnx, not {export!r}")
    if hqq and awq:
        raise JaxconvError("give --hqq or --awq, not both")
    asked = {"bits": quant_bit, "block": quant_block, "sym": sym or None, "scale_bits": scale_bit}
    usual = _given({"bits": DEFAULT_BITS, "block": DEFAULT_BLOCK}, asked)
    # GPTQ's layers keep their codes, so there the defaults are for the head alone.
    recipe = _given(asked, {f"head_{key}": usual[key] for key in ("bits", "block")})
    recipe = _given(
        recipe if gptq_path else usual,
        {"head_bits": lm_quant_bit, "head_block": lm_quant_block, "runtime": runtime},
        {"method": "hqq" if hqq else "awq" if awq else None, "calib": calib_data},
        {"visual_bits": visual_quant_bit, "visual_block": visual_quant_block},
        {"visual_sym": visual_sym or None, "text_only": text_only or None},
        {"separate_embed": seperate_embed or None, "rule": quant_config and _rules(quant_config)},
    )
    convert = partial(
        jaxconv.convert,
        gptq_path or path,
        tokenizer=tokenizer_path or (gptq_path and path),
        lora=lora_path,
        lora_split=lora_split,
    )
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "model"
        if export is None:  # the question is then one for the unquantized model
            convert(output, bits=16, text_only=text_only or None)
        else:
            # A tied embedding ignores this flag, where ours would give it a file.
            planned = embed_bit != 16 and convert(output, to=export, recipe=recipe, dry_run=True)
            if planned and any(tensor.name == "embed_tokens" for tensor in planned.tensors):
                recipe["embed_bits"] = embed_bit
            output = dst_path
            with display.progress_bar(quiet=False) as progress:
                result = convert(output, to=export, recipe=recipe, force=force, progress=progress)
            print_conversion(result)
        if test is not None:
            adapter = "lora" if lora_split else None
            print_reply(jaxconv.Conversation(output, greedy=True, lora=adapter), test)


def _given(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later values win, unless they are None."""
    return {key: value for layer in layers for key, value in layer.items() if value is not None}


def _rules(path: Path) -> list[dict[str, Any]]:
    from jaxconv.targets.mnn.names import module_name

    rules = []
    for operator, settings in read_settings(path).items():
        if not isinstance(settings, dict) or settings.keys() - _RULE_KEYS.keys():
            raise JaxconvError(f"{path}: {operator} may set only {', '.join(_RULE_KEYS)}")
        options = {_RULE_KEYS[key]: value for key, value in settings.items()}
        rules.append({"match": glob.escape(module_name(operator)), **options})
    return rules
