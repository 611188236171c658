"""Results shown as terminal text, JSON, JUnit or HTML."""
