from kgserve.trainer.cli import main

main()
