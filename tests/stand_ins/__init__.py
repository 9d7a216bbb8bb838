"""Strict stand-ins for model vendors. Each signs its replies, and refuses a request that breaks one of its rules.

The rules and the words of the refusals follow each vendor's documentation, SDK or source. None was seen in a service.
"""

from stand_ins.anthropic import Claude, LenientClaude
from stand_ins.chat import Gemini, Kimi, Mistral, OpenRouter
from stand_ins.responses import LlamaCpp, OpenAi, StrictTemplate, Vllm

VENDORS = (Claude, LenientClaude, OpenAi, Vllm, StrictTemplate, LlamaCpp, Gemini, OpenRouter, Kimi, Mistral)
