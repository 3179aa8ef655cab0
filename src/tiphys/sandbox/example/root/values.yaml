# The sandbox sets this to the address of this repository.
repoURL: ""
revision: main
