"""The tables for chats in the console and the API."""
