"""The LangGraph runtime: models, tools and the transcript."""
