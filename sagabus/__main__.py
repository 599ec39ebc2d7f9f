from sagabus.cli import main

main()
