"""The HTML report of a command. One module for each command says what it found."""
