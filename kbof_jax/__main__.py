"""`python -m kbof_jax` is the `kbof` command."""

from kbof_jax.cli.main import main

raise SystemExit(main())
