"""The process that transcribes one recording with faster-whisper, and gives its memory back by ending."""

import io

from agent.extras import needs_extra
from agent.sandbox import apart

MAX_MINUTES = 60
_RATE = 16_000
# FFmpeg also reads playlists, which name other files and addresses to open.
_RECORDINGS = "ogg,mp3,wav,flac,aac,amr,mov,matroska,aiff,caf,asf"


def _samples(audio: bytes) -> bytearray:
    import av

    samples, resampler = bytearray(), av.AudioResampler("flt", "mono", _RATE)
    try:
        with av.open(io.BytesIO(audio), "r", options={"format_whitelist": _RECORDINGS}) as recording:
            for frame in recording.decode(audio=0):
                samples += b"".join(part.to_ndarray().tobytes() for part in resampler.resample(frame))
                if len(samples) > 4 * _RATE * 60 * MAX_MINUTES:
                    raise apart.Refused(f"the recording is longer than {MAX_MINUTES} minutes")
    except av.FFmpegError, IndexError:
        raise apart.Refused("the recording is damaged or in an unknown format") from None
    return samples


def _transcribe(audio: bytes, name: str, language: str) -> str:
    try:
        import numpy
        from faster_whisper import WhisperModel  # type: ignore[import-untyped]
    except ImportError:
        raise apart.Refused(needs_extra("local transcription", "whisper")) from None
    samples = numpy.frombuffer(_samples(audio), numpy.float32)
    try:
        model = WhisperModel(name, device="cpu", compute_type="int8")
        # Given silence, Whisper makes words up, so only the stretches with a voice go in.
        segments, _ = model.transcribe(samples, language=language or None, vad_filter=True)
        return "".join(segment.text for segment in segments).strip()
    except (OSError, ValueError, RuntimeError) as error:
        raise apart.Refused(f"the Whisper model {name} cannot be used: {error}") from None


if __name__ == "__main__":
    apart.answer(_transcribe)
