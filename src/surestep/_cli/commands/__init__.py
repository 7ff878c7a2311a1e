"""One module for each command. It declares the options, and imports its work only when it runs:
scikit-learn alone takes longer to import than `--help` may take to answer.
"""
