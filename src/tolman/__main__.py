from tolman.cli.app import main

main()
