"""The openai protocol."""

from fastapi import APIRouter

router = APIRouter()
