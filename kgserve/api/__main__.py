from kgserve.api.cli import main

main()
