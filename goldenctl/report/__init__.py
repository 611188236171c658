"""Shows results as terminal text, JSON, JUnit or HTML."""
