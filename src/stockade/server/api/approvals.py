"""Calls that wait for a person's answer."""

from fastapi import APIRouter

router = APIRouter()
