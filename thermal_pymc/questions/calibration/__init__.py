"""What are the model's parameters, and what does it then predict?"""
