"""The few operations that touch a model's insides. docs/architecture.md has the letters of the shapes."""
