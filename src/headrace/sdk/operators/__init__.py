"""The built-in operators. Every other integration is an official provider package."""
