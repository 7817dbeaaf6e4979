from turnlog_services.cli import main

main()
