from stepdiff.cli import main

raise SystemExit(main())
