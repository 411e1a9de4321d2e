//! Where output may go.

use crate::support::*;

#[test]
fn an_output_is_new_or_empty_and_outside_the_input() {
    let s = Sandbox::with_tree();
    s.sh("mkdir empty full; echo mine >full/file; ln -s tree alias");
    s.sh("kpack pack tree -o empty; kpack pack tree -o deep/er/out; cd tree; kpack pack .");
    assert_eq!(s.contents("empty"), s.contents("tree-packed"));
    s.fails("kpack pack tree -o full").says("already exists").says("--force");
    for inside in ["tree", "tree/out", "alias/new/out", "nowhere/../tree/out"] {
        s.fails(&format!("kpack pack tree --force -o {inside}")).says("inside the input");
    }
    s.fails("kpack pack tree/lib --force -o tree").says("holds the input");
    s.fails("cd full; kpack pack ../tree --force -o .").says("working directory");
    assert_eq!(s.read("full/file"), b"mine\n");
    s.sh("kpack pack tree --force -o full");
    assert_eq!(s.contents("full"), s.contents("empty"));
}

#[test]
fn an_empty_working_directory_is_filled_and_not_replaced() {
    let s = Sandbox::with_tree();
    s.sh("mkdir here; cd here; kpack pack ../tree -o . -q; ls -A").prints(".kpack\nbin\n");
}

#[test]
fn archives_are_never_written_through_a_symlink() {
    let s = Sandbox::with_tree();
    s.fails("mkdir elsewhere; ln -s ../elsewhere tree/.kpack; kpack pack tree").says("not a directory");
    assert!(s.list("elsewhere").is_empty());
}

#[test]
fn a_limit_on_file_size_is_an_error_and_not_a_signal() {
    let s = Sandbox::with_tree();
    s.fails("ulimit -f 4; kpack pack tree").says("File too large");
    assert_eq!(s.list("."), ["tree"]);
}
