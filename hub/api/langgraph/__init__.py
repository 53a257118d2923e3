"""The langgraph protocol."""

from fastapi import APIRouter

router = APIRouter()
