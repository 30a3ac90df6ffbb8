from tracekeep.cli.main import main

main()
