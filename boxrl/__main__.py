from boxrl.cli.main import run

run()
