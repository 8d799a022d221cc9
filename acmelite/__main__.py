from acmelite.cli.commands import main

main()
