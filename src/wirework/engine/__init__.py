"""The few operations that touch a model's insides. docs/glossary.md has the letters of the shapes."""
