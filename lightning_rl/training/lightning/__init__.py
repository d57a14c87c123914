"""Where Lightning has to be bent: its private names, and its features that cannot work here."""
