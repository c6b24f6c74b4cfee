"""`python -m nunchi_actors` is the `nunchi-trio` command."""

from nunchi_actors.cli import main

if __name__ == "__main__":
    main()
