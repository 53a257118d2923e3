"""Spoken audio through real Whisper. The first run downloads its smallest model, of 150 MB."""

import io
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from agent.sandbox import apart
from tests.programs import program


def convert(source, target):
    """OpenAI's whisper-tiny in CTranslate2's format. The library's own converter would need PyTorch."""
    import numpy
    from ctranslate2.specs import WhisperSpec
    from tokenizers import Tokenizer

    raw = source["model.safetensors"].read_bytes()
    start, weights = 8 + int.from_bytes(raw[:8], "little"), {}
    for name, entry in json.loads(raw[8:start]).items():
        if name.startswith("model."):
            first, last = entry["data_offsets"]
            weights[name[6:]] = numpy.frombuffer(raw[start + first : start + last], "<f4").reshape(entry["shape"])

    def linear(spec, *names):
        spec.weight = numpy.concatenate([weights[f"{name}.weight"] for name in names])
        spec.bias = numpy.concatenate([weights.get(f"{name}.bias", numpy.zeros(384, "f4")) for name in names])

    def norm(spec, name):
        spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def attention(spec, name, *groups):
        norm(spec.layer_norm, f"{name}_layer_norm")
        for part, group in zip(spec.linear, (*groups, ["out"]), strict=True):
            linear(part, *(f"{name}.{each}_proj" for each in group))

    model = WhisperSpec(4, 6, 4, 6)
    for side, spec in (("encoder", model.encoder), ("decoder", model.decoder)):
        spec.position_encodings.encodings = weights[f"{side}.embed_positions.weight"]
        norm(spec.layer_norm, f"{side}.layer_norm")
        for number, layer in enumerate(spec.layer):
            name = f"{side}.layers.{number}"
            attention(layer.self_attention, f"{name}.self_attn", "qkv")
            if side == "decoder":
                attention(layer.attention, f"{name}.encoder_attn", "q", "kv")
            linear(layer.ffn.linear_0, f"{name}.fc1")
            linear(layer.ffn.linear_1, f"{name}.fc2")
            norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
    linear(model.encoder.conv1, "encoder.conv1")
    linear(model.encoder.conv2, "encoder.conv2")
    model.decoder.embeddings.weight = model.decoder.projection.weight = weights["decoder.embed_tokens.weight"]
    tokenizer = Tokenizer.from_file(str(source["tokenizer.json"]))
    model.register_vocabulary([tokenizer.id_to_token(number) for number in range(tokenizer.get_vocab_size())])
    generation = json.loads(source["generation_config.json"].read_text())
    model.config.suppress_ids = generation["suppress_tokens"]
    model.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    model.config.lang_ids = sorted(generation["lang_to_id"].values())
    model.validate()
    model.optimize()
    model.save(str(target))
    shutil.copy(source["tokenizer.json"], target)


@pytest.fixture
def whisper(tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    names = ("model.safetensors", "tokenizer.json", "generation_config.json")
    try:
        source = {name: Path(hub.hf_hub_download("openai/whisper-tiny", name)) for name in names}
    except OSError as error:
        pytest.skip(f"whisper-tiny could not be downloaded: {error}")
    (folder := tmp_path / "whisper").mkdir()
    convert(source, folder)
    return str(folder)


def voice_note(words):
    """Opus in Ogg, as Telegram sends it."""
    av = pytest.importorskip("av")
    wave = subprocess.check_output([program("espeak-ng"), "-v", "en-us", "-s", "140", "--stdout", words])
    with av.open(io.BytesIO(wave)) as spoken, av.open(note := io.BytesIO(), "w", "ogg") as ogg:
        stream = ogg.add_stream("libopus", 48_000, layout="mono")
        for frame in (*spoken.decode(audio=0), None):
            ogg.mux(stream.encode(frame))
    return note.getvalue()


async def test_b3_a_spoken_note_reaches_the_model_as_its_words(serve, telegram, model, whisper):
    await serve(telegram, speech={"kind": "local", "model": whisper})
    note = voice_note("Hello. What is the weather like today?")
    await telegram.say("1", "1", "ref1x", voice={**telegram.file(note), "duration": 3})
    await telegram.wait_for("1", "ack1x")
    assert "the weather like today" in model.calls[0].text("user").lower()


async def test_a_damaged_recording_is_refused_with_its_cause(tmp_path):
    pytest.importorskip("faster_whisper")
    with pytest.raises(apart.Refused, match="damaged or in an unknown format"):
        await apart.ask("agent.speech.whisper", b"OggS and nothing more", 60, str(tmp_path), "")
