from distlnl.cli import main

main()
