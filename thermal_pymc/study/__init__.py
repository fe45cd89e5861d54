"""What a study is: its inputs, experiments and questions."""
